#!/usr/bin/env bash
# The SmolLM2 results in docs/results.md. Run it again after a kill: answers are cached.
set -euo pipefail
OUT=${OUT:-runs/small}

for size in 135M 360M 1.7B; do
  for task_and_limit in jp_event_dates_en:1000 jp_event_dates:150; do
    task=${task_and_limit%:*}
    compgen -G "$OUT/*-$size-*/samples_${task}_2*" >/dev/null && continue
    python "$(dirname "$0")/packed_lm_eval.py" --model hf-packed \
      --model_args "pretrained=HuggingFaceTB/SmolLM2-$size-Instruct" \
      --tasks "$task" --limit "${task_and_limit#*:}" --apply_chat_template --device cpu \
      --use_cache "$OUT/cache/$size" --log_samples --output_path "$OUT"
  done
done
jpdates report "$OUT" --out report/small
