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

sent := {"host": "a.example", "content_length": 0, "header_length": 24, "usage": {
	"bytes_out": 1024, "bytes_sent": 1000, "bytes_in": 1023, "requests": 0,
	"last_minute": {"requests": 60},
	"host": {"last_minute": {"requests": 1}},
}}

test_a_size_is_understood if {
	every size in ["1K", "1k", "1 KB", "1KiB", "1024", "1024B", "0.5M"] {
		count(budget.exceeded({"bytes_out": size, "bytes_in": size, "bytes_sent": size})) == 0 with input as sent
	}
	count(budget.exceeded({"bytes_out": "1023B", "bytes_in": "1023B", "bytes_sent": "1023B"})) == 3 with input as sent
}

test_other_text_and_other_types_refuse if {
	every limit in ["1,000,000", "", "many", "1P", null, true, [1000000]] {
		reasons := budget.exceeded({"bytes_out": limit, "bytes_in": limit, "requests": limit}) with input as sent
		count([1 | some reason in reasons; contains(reason, "is not valid")]) == 3
	}
	count(budget.exceeded({"requests": "1K", "host": 1})) == 2 with input as sent
	every limits in ["requests", null, 5, []] {
		count(budget.exceeded(limits)) == 1 with input as sent
	}
}

test_a_stream_counts_with_its_next_byte if {
	every stream in [{"content_length": -1}, {"upgrade": "websocket"}] {
		count(budget.exceeded({"bytes_out": 1024})) == 1 with input as object.union(sent, stream)
		count(budget.exceeded({"bytes_out": 1025})) == 0 with input as object.union(sent, stream)
	}
	count(budget.exceeded({"bytes_sent": 1000})) == 1 with input as {"usage": sent.usage}
	count(budget.exceeded({"bytes_sent": 1001})) == 0 with input as {"usage": sent.usage}
}

test_per_minute if {
	reasons := budget.exceeded_per_minute({"requests": 60}) with input as sent
	reasons == {"the sandbox has used up its budget of 60 requests a minute"}
	count(budget.exceeded_per_minute_for_host({"requests": 2})) == 0 with input as sent
}
