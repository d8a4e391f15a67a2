package sigv4

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"postern/gateway/credential/internal/secret"
	"postern/gateway/internal/memory"
	"postern/test/fixture"
	"postern/test/want"
)

var (
	signedAt       = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	seed           = strings.Repeat("ab", 32)
	guestSignature = strings.Repeat("0", 64)
)

func testChain() *chain {
	return newChain(Keys{Secret: secret.New("secret")}, Authorization{Region: "eu-west-1", Service: "s3"}, signedAt, seed)
}

func resign(ctx context.Context, body string, hasTrailer bool) io.ReadCloser {
	return resignChunks(ctx, io.NopCloser(iotest.HalfReader(strings.NewReader(body))), testChain(), hasTrailer)
}

func chunk(data, signature string) string {
	text := fmt.Sprintf("%x;chunk-signature=%s\r\n", len(data), signature)
	if data == "" {
		return text
	}
	return text + data + "\r\n"
}

// The SDK signs an event with no headers exactly as S3 wants a chunk signed.
func TestChunksAreSignedAsTheSDKSignsAStream(t *testing.T) {
	sdk := v4.NewStreamSigner(aws.Credentials{SecretAccessKey: "secret"}, "s3", "eu-west-1", fixture.Must(hex.DecodeString(seed)))
	var sent, expected string
	for _, data := range []string{"small", strings.Repeat("large\r\n", 10_000), "small again", ""} {
		sent += chunk(data, guestSignature)
		expected += chunk(data, hex.EncodeToString(fixture.Must(sdk.GetSignature(t.Context(), nil, []byte(data), signedAt))))
	}
	got, err := io.ReadAll(resign(t.Context(), sent+"\r\n", false))
	want.NoError(t, err)
	want.Equal(t, string(got), expected+"\r\n")
}

func TestATrailerIsSignedWithOneKindOfLineEnd(t *testing.T) {
	c := testChain()
	last := chunk("", c.sign("AWS4-HMAC-SHA256-PAYLOAD", digest(nil), digest(nil)))
	signature := c.sign("AWS4-HMAC-SHA256-TRAILER", digest([]byte("x-amz-checksum-crc32:AAAAAA==\n")))
	for _, lineEnd := range []string{"\r\n", "\n", "\n\r\n"} {
		trailer := "x-amz-checksum-crc32:AAAAAA==" + lineEnd + "x-amz-trailer-signature:"
		got, err := io.ReadAll(resign(t.Context(), chunk("", guestSignature)+trailer+guestSignature+"\r\n\r\n", true))
		want.NoError(t, err)
		want.Equal(t, string(got), last+trailer+signature+"\r\n\r\n")
	}
}

func TestNothingMalformedIsSigned(t *testing.T) {
	whole := chunk("data", guestSignature)
	for _, sent := range []string{
		"", "4\r\ndata\r\n", whole[:len(whole)-3], whole[:len(whole)-2] + "xx", strings.Repeat("1", 5000),
		chunk("", guestSignature), chunk("", guestSignature) + "\r\nmore", "800001;chunk-signature=" + guestSignature + "\r\n",
	} {
		for _, hasTrailer := range []bool{false, true} {
			got, err := io.ReadAll(resign(t.Context(), sent, hasTrailer))
			want.Error(t, err, "chunk")
			want.Equal(t, string(got), "")
		}
	}
}

func TestOneChunkAtATimeIsLeased(t *testing.T) {
	one := chunk(strings.Repeat("x", 1<<20), guestSignature)
	sent := strings.Repeat(one, 4) + chunk("", guestSignature) + "\r\n"
	budget := memory.NewBudget(2<<20, nil)
	body := resign(memory.With(t.Context(), budget.NewLease()), sent, false)
	_, err := io.CopyN(io.Discard, body, 3<<20)
	want.NoError(t, err)
	want.Equal(t, budget.Held(), int64(len(one)))
	_, err = io.Copy(io.Discard, body)
	want.NoError(t, err)
	want.Equal(t, budget.Held(), 0)

	_, err = io.ReadAll(resign(memory.With(t.Context(), memory.NewBudget(1<<20, nil).NewLease()), sent, false))
	want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
}

// FuzzChunks checks that only signatures change.
func FuzzChunks(f *testing.F) {
	f.Add(chunk("data", guestSignature)+chunk("", guestSignature)+"\r\n", false)
	f.Add(chunk("", guestSignature)+"a:b\r\nx-amz-trailer-signature:"+guestSignature+"\r\n\r\n", true)
	signatures := regexp.MustCompile(`(signature[=:] ?)[0-9a-f]{64}`)
	f.Fuzz(func(t *testing.T, sent string, hasTrailer bool) {
		got, err := io.ReadAll(resign(t.Context(), sent, hasTrailer))
		if err != nil {
			sent = sent[:len(got)]
		}
		want.Equal(t, signatures.ReplaceAllString(string(got), "$1"), signatures.ReplaceAllString(sent, "$1"))
	})
}
