"""The names of the scenarios in which a finding is fixed. findings/gains.py replays them."""

NO_HOST = "host=0"

# --what-if has no words for these.
NO_COPIES = "no time for copies"
NO_BUBBLE = "no bubble and no PP transfer"
EVEN_WORK = "the work shared out evenly"
USUAL_LINKS = "those links as fast as the others"
