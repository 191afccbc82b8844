"""How fast are the collectives and the links, and does the job hang in one?"""
