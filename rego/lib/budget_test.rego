package postern.lib.budget_test

import data.postern.lib.budget

used := {"host": "a.example", "content_length": 10, "usage": {"requests": 5, "bytes_out": 90, "host": {"requests": 1}}}

test_the_last_request_passes_and_the_next_does_not if {
	count(budget.exceeded({"requests": 6})) == 0 with input as used
	budget.exceeded({"requests": 5}) == {"the sandbox has used up its budget of 5 requests"} with input as used
}

test_a_declared_body_counts if {
	count(budget.exceeded({"bytes_out": 100})) == 0 with input as used
	count(budget.exceeded({"bytes_out": 99})) == 1 with input as used
}

test_for_host if {
	count(budget.exceeded_for_host({"requests": 2})) == 0 with input as used
	count(budget.exceeded_for_host({"requests": 1})) == 1 with input as used
}

test_a_mistyped_name_refuses if count(budget.exceeded({"request": 100})) == 1 with input as used
