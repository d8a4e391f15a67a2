package facts

import (
	"encoding/json"
	"errors"
	"strings"

	"postern/policy"
)

// readMCP returns nil if message is no JSON-RPC. A response has no method.
func readMCP(message object) (*policy.MCP, error) {
	method, isString := message["method"].asString()
	// Lenient servers do not insist on "jsonrpc".
	isCall := message["method"] != nil && message["params"] != nil ||
		strings.Contains(method, "/") || method == "initialize" || method == "ping"
	if message["jsonrpc"] == nil && !isCall {
		return nil, nil
	}
	if message["method"] != nil && !isString {
		return nil, errors.New("the JSON-RPC method is not a string")
	}
	fact := &policy.MCP{Method: method, Arguments: json.RawMessage("{}")}
	arguments := message["params"]
	if method == "tools/call" {
		params := parseObject(arguments)
		if fact.Tool, isString = params["name"].asString(); !isString {
			return nil, errors.New("the MCP tool call has no string in params.name")
		}
		arguments = params["arguments"]
	}
	if arguments.kind() == '{' {
		fact.Arguments = json.RawMessage(arguments)
	} else if arguments.isSet() {
		return nil, errors.New("the MCP message's parameters or arguments are not an object")
	}
	return fact, nil
}
