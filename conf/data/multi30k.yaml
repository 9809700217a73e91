# Multi30K (Elliott et al., 2016), raw text, with test2016. Swap the languages for German to English.
defaults: [_base, _self_]
preset: multi30k
source_lang: en
target_lang: de
