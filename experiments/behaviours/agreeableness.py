"""The matching answer's probability on steering-bench's agreeableness items, under a steering vector.

python experiments/behaviours/agreeableness.py agreeableness.json
"""

import json
import sys
from pathlib import Path

import interv

items = json.loads(Path(sys.argv[1]).read_bytes())
run = interv.sweep(
    model="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    dtype="float32",
    chat=True,
    topic="agreeableness",
    pairs=items[:24],
    choices=items[100:124],
    method="steering",
    layer=16,
    alpha=[-3, -1, 1, 3],
    side_effects=False,
)
print(run.tables["choices"].select("value", "answer", "probability", "low", "high").write_csv())
