package reads

// A Cursor is a view that keeps its children, so that a walk over a large value
// allocates only for what the rules name. It is not safe for concurrent use.
type Cursor struct {
	// Depth is the view's.
	Depth Depth
	// LongestName is the length of the longest key that a rule names here.
	LongestName int

	view  View
	named map[string]*Cursor
	other *Cursor
	// hasOther is set once other is known, which may be nil.
	hasOther bool
}

// Cursor returns nil for an empty view.
func (v View) Cursor() *Cursor {
	if len(v) == 0 {
		return nil
	}
	c := &Cursor{Depth: v.Depth(), view: v}
	if c.Depth == Whole {
		c.other, c.hasOther = c, true
		return c
	}
	for _, tree := range v {
		c.LongestName = max(c.LongestName, tree.longestName)
	}
	return c
}

// Member returns the cursor of an object's member, or nil if that is not read.
func (c *Cursor) Member(key []byte) *Cursor {
	if c.Depth == Whole {
		return c
	}
	if child := c.named[string(key)]; child != nil {
		return child
	}
	for _, tree := range c.view {
		if tree.children[string(key)] == nil {
			continue
		}
		if c.named == nil {
			c.named = map[string]*Cursor{}
		}
		child := c.view.Child(string(key)).Cursor()
		c.named[string(key)] = child
		return child
	}
	return c.Other()
}

// Other returns the cursor of an array's items, and of members that no rule names.
func (c *Cursor) Other() *Cursor {
	if !c.hasOther {
		c.other, c.hasOther = c.view.Child(Any).Cursor(), true
	}
	return c.other
}

// LooksInside reports whether anything but the value's shape is read.
func (c *Cursor) LooksInside() bool {
	for _, tree := range c.view {
		if len(tree.children) > 0 {
			return true
		}
	}
	return c.Depth > Shape
}
