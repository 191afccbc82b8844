"""What does the capture lack, and which option would record it?"""
