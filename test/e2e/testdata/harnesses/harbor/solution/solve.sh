#!/bin/bash
wc -l </app/words >/app/count
