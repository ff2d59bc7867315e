"""Finding the change that brings a bug. Start reading at `bisect.bisect`.

`timelines` lists what lies between two ends, and `candidates` makes an environment of each point.
`investigation` chooses which to search, with the pure algorithms of `search`, in the order that
`guesses` suggests. They ask `oracle` whether a point is good or bad, which gets its runs from the
pipeline through `runner`. `commits` does the same for the history that `repository` reads.
"""
