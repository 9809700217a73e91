# Synthetic, model-written Italian-English pairs that ship in the package.
defaults: [_base, _self_]
preset: demo
