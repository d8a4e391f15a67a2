#!/bin/bash
reward=0
if [ "$(cat /app/count /app/fetched)" = $'3\nok' ]; then
	reward=1
fi
echo $reward >/logs/verifier/reward.txt
