package postern.tcp

deny contains "this task has no network" if input.sandbox.phase == "task"
