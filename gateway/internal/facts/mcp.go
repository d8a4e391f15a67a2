package facts

import (
	"encoding/json"
	"errors"
	"strings"

	"postern/policy"
)

// readMCP returns nil if message is no JSON-RPC. A response has no method.
func (p *parser) readMCP(message value) (*policy.MCP, error) {
	given, arguments := message.get("method"), message.get("params")
	method, isString := p.text(given)
	// Lenient servers do not insist on "jsonrpc".
	isCall := given.exists() && arguments.exists() ||
		strings.Contains(method, "/") || method == "initialize" || method == "ping"
	if !message.get("jsonrpc").exists() && !isCall {
		return nil, nil
	}
	if given.exists() && !isString {
		return nil, errors.New("the JSON-RPC method is not a string")
	}
	fact := &policy.MCP{Method: method, Arguments: json.RawMessage("{}")}
	if method == "tools/call" {
		fact.Tool, isString = p.text(arguments.get("name"))
		if !isString {
			return nil, errors.New("the MCP tool call has no string in params.name")
		}
		arguments = arguments.get("arguments")
	}
	if arguments.kind() == '{' {
		fact.Arguments = arguments.raw()
	} else if arguments.isSet() {
		return nil, errors.New("the MCP message's parameters or arguments are not an object")
	}
	return fact, nil
}
