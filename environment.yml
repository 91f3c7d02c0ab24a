# The same versions as `make setup`. Create it from the top of the checkout: conda env create -f environment.yml
name: cascade
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r requirements.lock
      - -e .
