package engine

import (
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// A cache lays one session's results over the precomputed ones.
type cache struct {
	topdown.VirtualCache
	constants topdown.VirtualCache
	hostLists *hostLists
	// mocks counts the enclosing "with" modifiers, under which nothing is constant.
	mocks int
}

func (c *cache) Push() {
	c.mocks++
	c.VirtualCache.Push()
}

func (c *cache) Pop() {
	c.mocks--
	c.VirtualCache.Pop()
}

func (c *cache) Get(ref ast.Ref) (*ast.Term, bool) {
	if c.mocks == 0 {
		if value, _ := c.constants.Get(ref); value != nil {
			return value, false
		}
		if list := c.hostLists.get(ref); list != nil {
			return list, false
		}
	}
	return c.VirtualCache.Get(ref)
}

func (c *cache) Put(ref ast.Ref, value *ast.Term) {
	if c.mocks == 0 {
		c.hostLists.put(ref, value)
	}
	c.VirtualCache.Put(ref, value)
}

// checkHosts is the library's function that checks the spelling of each host in a list.
var checkHosts = ast.MustParseRef("data.postern.lib.argument.hosts")

// maxHostLists bounds what is kept if a rule makes a new list for each request.
const maxHostLists = 32

// hostLists keeps what checkHosts gave for the policy's own lists, so that their length costs a decision nothing.
type hostLists struct {
	mu sync.Mutex
	// byList is keyed by identity, which is all that is quick.
	byList map[ast.Value]*ast.Term
}

// listOf returns nil unless call is one of checkHosts, for an array or a set.
func listOf(call ast.Ref) ast.Value {
	if len(call) != 2 || !checkHosts.Equal(call[0].Value) {
		return nil
	}
	switch list := call[1].Value.(type) {
	case *ast.Array, ast.Set:
		return list
	}
	return nil
}

func (h *hostLists) get(call ast.Ref) *ast.Term {
	list := listOf(call)
	if list == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byList[list]
}

func (h *hostLists) put(call ast.Ref, checked *ast.Term) {
	list := listOf(call)
	if list == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byList == nil || len(h.byList) == maxHostLists {
		h.byList = map[ast.Value]*ast.Term{}
	}
	h.byList[list] = checked
}
