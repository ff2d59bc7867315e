print("metric size=3")
