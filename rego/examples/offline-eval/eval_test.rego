package postern.eval_test

import data.postern.http
import data.postern.tcp

during(phase) := {"origin": "https://a.example", "sandbox": {"phase": phase}}

test_setup_is_left_to_the_flags if {
	count(http.deny | http.alert) == 0 with input as during("setup")
	count(tcp.deny) == 0 with input as during("setup")
}

test_the_task_reaches_nothing if {
	count(http.deny) == 1 with input as during("task")
	count(http.alert) == 1 with input as during("task")
	count(tcp.deny) == 1 with input as during("task")
}
