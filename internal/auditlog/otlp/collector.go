package otlp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
)

// post sends records once. What a collector can never take is left out, so that it does not block the rest.
func (c Config) post(ctx context.Context, records []logRecord) error {
	endpoint, err := url.Parse(c.URL)
	if err != nil {
		return errors.New("its URL is not valid")
	}
	if strings.Trim(endpoint.Path, "/") == "" {
		endpoint.Path = "/v1/logs"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), bytes.NewReader(encode(records)))
	if err != nil {
		return err
	}
	for pair := range strings.SplitSeq(os.Getenv("OTEL_EXPORTER_OTLP_HEADERS"), ",") {
		if name, encoded, ok := strings.Cut(pair, "="); ok {
			decoded, _ := url.PathUnescape(strings.TrimSpace(encoded))
			request.Header.Set(strings.TrimSpace(name), decoded)
		}
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.Client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	response.Body.Close()
	switch status := response.StatusCode; {
	case status/100 == 2:
		return nil
	case status != http.StatusRequestEntityTooLarge:
		return fmt.Errorf("it answered %d", status)
	case len(records) == 1:
		c.Notice("the OTLP collector finds a record too large, so it is only in the audit folder")
		return nil
	}
	if err := c.post(ctx, records[:len(records)/2]); err != nil {
		return err
	}
	return c.post(ctx, records[len(records)/2:])
}
