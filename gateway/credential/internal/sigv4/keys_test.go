package sigv4

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"postern/gateway/credential/internal/secret"
	"postern/test/want"
)

func TestTemporaryKeysAreFetchedAgainShortlyBeforeTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		sources := Sources{Secret: secret.NewCache(func(context.Context) (secret.Value, time.Duration, error) {
			runs++
			expires := time.Now().Add(15 * time.Minute).Format(time.RFC3339)
			return secret.New(fmt.Sprintf(`{"AccessKeyId": "ID%d", "SecretAccessKey": "s", "Expiration": %q}`, runs, expires)), 24 * time.Hour, nil
		})}
		for _, step := range []struct {
			wait time.Duration
			id   string
		}{{0, "ID1"}, {13 * time.Minute, "ID1"}, {90 * time.Second, "ID2"}, {0, "ID2"}, {time.Hour, "ID3"}} {
			time.Sleep(step.wait)
			keys, err := sources.Keys(t.Context())
			want.NoError(t, err)
			want.Equal(t, keys.ID.Reveal(), step.id)
		}
	})
}
