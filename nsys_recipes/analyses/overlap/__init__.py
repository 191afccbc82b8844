"""Where does the time go, and how much communication does compute hide?"""
