"""Everyday words. WordNet's counts come from old newspapers and novels, where these are rare."""

# ruff: noqa: SIM905

ANIMALS = """
ant bat bear bee bird butterfly camel cat chicken cow crab crocodile deer dog dolphin donkey duck
eagle elephant fish fox frog giraffe goat gorilla hamster horse kangaroo lion lizard llama monkey
mouse octopus owl panda parrot penguin pig python rabbit rat shark sheep snail snake spider squirrel
swan tiger turtle whale wolf zebra
""".split()

FOODS = """
apple banana bread butter cake candy carrot cheese cherry chocolate coffee cookie curry garlic grape
honey lemon mango milk noodle onion pancake pasta peach pear pineapple pizza potato rice salad
sandwich soup strawberry sugar sushi tea tomato
""".split()

COLOURS = "black blue brown gold green grey orange pink purple red silver teal white yellow".split()

THINGS = """
airplane algorithm astronaut atom backpack balloon battery bicycle biology blanket butter calendar
camera candle carat castle cloud comet compiler computer database democracy diamond dictionary
dinosaur dragon earthquake ecosystem electricity emerald empathy entropy ephemeral galaxy gem
glacier gravity guitar hammer helicopter inflation jungle keyboard ladder lamp lantern laptop
lighthouse magnet metaphor microscope molecule nostalgia oxygen pencil photosynthesis piano pillow
planet pyramid rainbow robot rocket satellite scissors serendipity software spoon submarine
telescope television tornado ubiquitous umbrella violin virus volcano wallet waterfall
""".split()

PEOPLE = """
Ada Ahmed Alex Alice Amy Ana Anna Ben Bob Carlos Charlie Chen Chris Dan David Elena Emily Emma Eve
Fatima Frank Grace Hannah Ivan Jack James Jane Joe John Julia Kate Leo Lisa Luna Maria Mark Max Mike
Nina Olivia Omar Paul Peter Priya Rex Sam Sarah Sophie Tom Wei Yuki Zoe
""".split()

PLACES = [
    *"""
    Amsterdam Athens Berlin Boston Brazil Cairo Canada Chicago Delhi Dublin France Germany India
    Italy Japan Lagos Lisbon London Madrid Moscow Nairobi Oslo Paris Prague Rome Seattle Seoul Spain
    Sydney Tokyo Toronto Vienna Warsaw
    """.split(),
    *("New York", "San Francisco", "Los Angeles", "Hong Kong", "São Paulo", "Zürich"),
]
