version: 1
defaults: {python: 3.11, as_of: 2024-03-20}
environments:
  six: {packages: {six: [1.15.0, 1.16.0]}}
scenarios:
  size:
    script: size.py
    metrics: {size: {max: 5}}
  old-importer:
    command: python -c "import six; assert not hasattr(six._importer, 'find_spec')"
    expect: {six-1.16.0: fail}
