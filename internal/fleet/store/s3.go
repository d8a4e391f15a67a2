package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// An upload holds one part in memory. S3 takes 10,000 parts, so an object has up to 156 GiB.
	partSize = 16 << 20
	// smallObject is the most that is sent in one request.
	smallObject = 4 << 20
	tries       = 3
)

type s3 struct {
	client         minio.Core
	bucket, prefix string
}

func openS3(address *url.URL) (Bucket, error) {
	query := address.Query()
	for name := range query {
		if name != "endpoint" && name != "region" {
			return nil, fmt.Errorf("the store's address has the parameter %.40q, where it takes endpoint and region", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("write the store's endpoint as https://HOST[:PORT] or http://HOST[:PORT], with no path")
	}
	login, err := findCredentials()
	if err != nil {
		return nil, err
	}
	region := cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	client, err := minio.NewCore(endpoint.Host, &minio.Options{Creds: login, Secure: endpoint.Scheme == "https", Region: region, MaxRetries: tries})
	if err != nil {
		return nil, fmt.Errorf("the store's endpoint: %w", err)
	}
	return s3{client: *client, bucket: address.Host, prefix: strings.TrimLeft(strings.Trim(address.Path, "/")+"/", "/")}, nil
}

// findCredentials never asks a machine's metadata service, whose role is the whole node's.
func findCredentials() (*credentials.Credentials, error) {
	variable := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	if id, secret := variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"); id != "" && secret != "" {
		return credentials.NewStaticV4(id, secret, variable("AWS_SESSION_TOKEN")), nil
	}
	if variable("AWS_WEB_IDENTITY_TOKEN_FILE")+variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")+variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "" {
		return credentials.NewIAM(""), nil
	}
	return nil, errors.New("an s3:// store needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod a role")
}

func explain(name string, err error) error {
	if err == nil {
		return nil
	}
	switch minio.ToErrorResponse(err).Code {
	case "NoSuchKey":
		return fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case "PreconditionFailed", "ConditionalRequestConflict":
		return ErrChanged
	case "NoSuchBucket", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch":
		return fmt.Errorf("%w: %w", ErrUnfit, err)
	default:
		// Not wrapped, so that a missing token file is not taken for a missing object.
		return errors.New("the store: " + err.Error())
	}
}

func (s s3) Put(ctx context.Context, name string, content io.Reader) error {
	if err := checkName(name); err != nil {
		return err
	}
	start, err := io.ReadAll(io.LimitReader(content, smallObject+1))
	if err != nil {
		return err
	}
	if len(start) <= smallObject {
		_, err = s.put(ctx, name, start, minio.PutObjectOptions{})
		return err
	}
	whole := io.MultiReader(bytes.NewReader(start), content)
	// Once ctx has ended, the client still spends up to a minute on telling a silent store to drop the parts.
	result := make(chan error, 1)
	go func() {
		_, err := s.client.Client.PutObject(ctx, s.bucket, s.prefix+name, whole, -1, minio.PutObjectOptions{PartSize: partSize, DisableContentSha256: true})
		result <- err
	}()
	select {
	case err := <-result:
		return explain(name, err)
	case <-ctx.Done():
		return explain(name, ctx.Err())
	}
}

func (s s3) put(ctx context.Context, name string, content []byte, options minio.PutObjectOptions) (version string, err error) {
	options.DisableMultipart = true
	options.DisableContentSha256 = true
	options.SendContentMd5 = true
	info, err := s.client.Client.PutObject(ctx, s.bucket, s.prefix+name, bytes.NewReader(content), int64(len(content)), options)
	return info.ETag, explain(name, err)
}

func (s s3) Swap(ctx context.Context, name string, content []byte, version string) (string, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	var options minio.PutObjectOptions
	if version == "" {
		options.SetMatchETagExcept("*")
	} else {
		options.SetMatchETag(version)
	}
	written, err := s.put(ctx, name, content, options)
	if errors.Is(err, fs.ErrNotExist) {
		return "", ErrChanged
	} else if !errors.Is(err, ErrChanged) {
		return written, err
	}
	// The client tries again when an answer is lost, and then finds its own write in the way.
	present, written, err := s.Read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !bytes.Equal(present, content) {
		return "", ErrChanged
	}
	return written, err
}

func (s s3) get(ctx context.Context, name string) (io.ReadCloser, string, error) {
	if err := checkName(name); err != nil {
		return nil, "", err
	}
	body, info, _, err := s.client.GetObject(ctx, s.bucket, s.prefix+name, minio.GetObjectOptions{})
	return body, info.ETag, explain(name, err)
}

func (s s3) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, err := s.get(ctx, name)
	return body, err
}

func (s s3) Read(ctx context.Context, name string) ([]byte, string, error) {
	body, version, err := s.get(ctx, name)
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	content, err := readAll(name, body)
	return content, version, err
}

func (s s3) Stat(ctx context.Context, name string) (Object, error) {
	if err := checkName(name); err != nil {
		return Object{}, err
	}
	info, err := s.client.StatObject(ctx, s.bucket, s.prefix+name, minio.StatObjectOptions{})
	return Object{Name: name, Size: info.Size, Modified: info.LastModified, Version: info.ETag}, explain(name, err)
}

func (s s3) list(ctx context.Context, options minio.ListObjectsOptions) ([]Object, error) {
	var all []Object
	for info := range s.client.ListObjectsIter(ctx, s.bucket, options) {
		if info.Err != nil {
			return nil, errors.New("the store: " + info.Err.Error())
		}
		all = append(all, Object{Name: strings.TrimPrefix(info.Key, s.prefix), Size: info.Size, Modified: info.LastModified, Version: info.ETag})
	}
	// The client ends a listing silently when its context does.
	return all, ctx.Err()
}

func (s s3) List(ctx context.Context, folder, after string) ([]Object, error) {
	options := minio.ListObjectsOptions{Prefix: s.prefix + folder, Recursive: true}
	if after != "" {
		options.StartAfter = s.prefix + after
	}
	return s.list(ctx, options)
}

func (s s3) Folders(ctx context.Context, folder string) ([]string, error) {
	entries, err := s.list(ctx, minio.ListObjectsOptions{Prefix: s.prefix + folder})
	var all []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, "/") && entry.Name != folder {
			all = append(all, entry.Name)
		}
	}
	return all, err
}

func (s s3) Delete(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	return explain(name, s.client.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{}))
}
