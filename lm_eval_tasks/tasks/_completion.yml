# Base models continue a list of worked examples, and would go on to invent further questions.
include: _protocol.yml
generation_kwargs:
  until: ["\n"]
  max_gen_toks: 48
  do_sample: false
  temperature: 0.0
  repetition_penalty: 1.0
