#!/usr/bin/env bash
# The runs behind docs/results.md. Run it again after a kill.
set -euo pipefail
out=${1:-runs/leaderboard}
smol=(HuggingFaceTB/SmolLM2-{135M,360M,1.7B}-Instruct HuggingFaceTB/SmolLM3-3B)
base=(openai-community/gpt2 EleutherAI/pythia-{160m,410m,1.4b})

jpdates run "${smol[@]}" "${base[@]}" --task jp_event_dates_likelihood_en --limit 1000 --out "$out"
# In the same folder, this run would take its first 1,000 answers from the cache of the run above.
jpdates run "${smol[@]:0:2}" "${base[@]:0:3}" --task jp_event_dates_likelihood_en --out "$out-whole"
jpdates run "${smol[@]:2}" --task jp_event_dates_likelihood --limit 1000 --out "$out"
jpdates run "${smol[@]}" --task jp_event_dates_en --limit 500 --out "$out"
python "$(dirname "$0")/leaderboard_figures.py" "$out" "$out/results_by_size"
