#!/bin/bash
# Estimates the cut-offs of models whose training data has a known end.
# Usage: benchmarks/real_cutoffs.sh FOLDER MODEL...
set -euo pipefail
out=$1
shift
jpdates run "$@" --task jp_event_dates_likelihood_recent_en --where scheduled=false --out "$out"
jpdates run "$@" --task jp_event_dates_likelihood_en --out "$out"
