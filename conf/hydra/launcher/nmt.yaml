# Runs a sweep's jobs on this machine's GPUs or cores. cluster=slurm sends them to a cluster instead.
_target_: hydra_plugins.nmt_launcher.SweepLauncher
