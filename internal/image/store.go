package image

import "path/filepath"

type store string

func (s store) link(name string) string { return filepath.Join(string(s), "images", name) }
func (s store) programs() string        { return filepath.Join(string(s), "bin") }
