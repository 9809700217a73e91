# Any pair of manythings.org/anki, in either direction; one language must be en.
defaults: [_base, _self_]
preset: tatoeba
source_lang: it
target_lang: en
