"""What a real server and a real node share: keys, processes, and checks on Flower."""
