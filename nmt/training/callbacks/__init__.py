"""Lightning callbacks, each with one job. They read the module's public names, and it never reads theirs."""
