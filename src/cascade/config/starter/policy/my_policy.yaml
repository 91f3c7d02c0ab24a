# policy=my_policy: Cascade, with the keys below changed. `path: FILE.py` would add rules of your own.
defaults: [cascade, _self_]
reserved_share: 0.1
