"""What the poster "Prescient Language Models" by Joyce Xu reports, on WikiText-2."""

FUTURE_WORDS = {1: 243.67, 2: 418.58, 3: 529.24}
FUTURE_BAGS = {1: 0.251, 3: 0.516, 10: 0.712}
LANGUAGE_MODELS = {"base": 71.73, "fine-tuned": 69.51, "A": 69.25, "B-random": 66.6, "B": 65.6}
CONCLUSIONS = (
    "States hold a rough syntactic plan for the next few words",
    "States hold more of the future than the input embeddings do",
    "The plan sits in an earlier layer than the next word",
    "Feeding the plan in gains about a point, and seldom changes the chosen word",
)
