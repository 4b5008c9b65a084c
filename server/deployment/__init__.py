"""Running a real server: its folders, its keys and its closed port."""
