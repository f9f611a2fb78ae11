"""What all experiments share: resuming, sharding, saved results and intervals."""
