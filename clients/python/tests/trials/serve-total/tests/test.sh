#!/bin/bash
fetch='from urllib.request import urlopen; print(urlopen("http://localhost:8000/total.txt").read().decode())'
if [[ $(python3 -c "$fetch") == 100 ]]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
