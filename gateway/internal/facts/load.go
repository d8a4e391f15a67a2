package facts

import "context"

// Load reads all of the body, and returns it as it was sent. The bytes are valid until Release.
func (b *Body) Load(ctx context.Context) ([]byte, error) {
	if !b.acquire() {
		return nil, errReleased
	}
	defer b.finish()
	if err := b.readAll(ctx); err != nil {
		return nil, err
	}
	return b.raw, nil
}
