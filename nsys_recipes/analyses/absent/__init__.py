"""What do the recorded ranks show of those that were not, and which should be recorded next?"""
