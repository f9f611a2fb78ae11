"""Looks for Meng et al.'s (2022) pattern in GPT-2, on facts that it knows.

    python benchmarks/probing_meng.py --out runs/meng

Their pattern: early MLPs matter at the subject's last token, and late attention at the last token.
"""

import argparse
from pathlib import Path
from typing import Any

import probing

# Model-written. A fact is used only if its answer is GPT-2's first choice.
FACTS = {
    "{} is located in the city of": {
        "The Eiffel Tower": "Paris",
        "The Space Needle": "Seattle",
        "The Louvre Museum": "Paris",
        "The Colosseum": "Rome",
        "The Brandenburg Gate": "Berlin",
        "Fenway Park": "Boston",
        "Wrigley Field": "Chicago",
        "The Golden Gate Bridge": "San",
        "The CN Tower": "Toronto",
        "The Burj Khalifa": "Dubai",
        "Buckingham Palace": "London",
        "The Acropolis": "Athens",
    },
    "{} plays the sport of": {
        "LeBron James": "basketball",
        "Roger Federer": "tennis",
        "Tiger Woods": "golf",
        "Wayne Gretzky": "hockey",
        "Lionel Messi": "soccer",
        "Tom Brady": "football",
        "Derek Jeter": "baseball",
        "Serena Williams": "tennis",
        "Kobe Bryant": "basketball",
        "Sachin Tendulkar": "cricket",
    },
    "{} is the founder and CEO of": {
        "Mark Zuckerberg": "Facebook",
        "Jeff Bezos": "Amazon",
        "Elon Musk": "Tesla",
        "Bill Gates": "Microsoft",
        "Steve Jobs": "Apple",
        "Travis Kalanick": "Uber",
    },
    "{} was developed and released by": {
        "Internet Explorer": "Microsoft",
        "The iPod Touch": "Apple",
        "Super Mario Galaxy": "Nintendo",
        "The PlayStation Vita": "Sony",
        "Windows Vista": "Microsoft",
        "Photoshop Elements": "Adobe",
    },
    "{} is the head of the government of": {
        "Vladimir Putin": "Russia",
        "Shinzo Abe": "Japan",
        "Angela Merkel": "Germany",
        "Benjamin Netanyahu": "Israel",
        "Narendra Modi": "India",
        "Justin Trudeau": "Canada",
    },
}
WINDOW = 3  # A quarter of the layers. Meng et al. restore 10 of 48.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    model = probing.load("openai-community/gpt2")
    facts: list[dict[str, Any]] = [
        {"clean": form.format(subject), "subject": subject, "answer": f" {answer}"}
        for form, answers in FACTS.items()
        for subject, answer in answers.items()
    ]
    lenses = [probing.lens(model, prompt=fact["clean"], answer=fact["answer"]) for fact in facts]
    ranks = [lens.readings["rank"].iloc[-1] for lens in lenses]
    known = [fact for fact, rank in zip(facts, ranks, strict=True) if rank == 1]
    print(f"GPT-2 knows {len(known)} of {len(facts)} facts.")
    for site in ("mlp", "attn"):
        traces = [probing.patch(model, **fact, site=site, window=WINDOW) for fact in known]
        study = probing.Study.of([trace for trace in traces if trace.gap() >= 1])
        study.save(out / site)
        print(study.summary)


if __name__ == "__main__":
    main()
