# An evaluation with no network. Packages from --registry come only during --setup,
# and any later attempt is an alert.
package postern.http

deny contains "this task has no network: if it cannot be done without one, give up" if input.sandbox.phase == "task"

alert contains sprintf("the task tried to reach %s", [input.origin]) if input.sandbox.phase == "task"
