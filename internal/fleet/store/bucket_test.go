package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

func inFolder(t *testing.T) store.Bucket { return fixture.Must(store.Open("file://" + t.TempDir())) }

// startMinIO returns the address of a real S3 server that has the bucket "fleet".
func startMinIO(t *testing.T) string {
	if _, err := exec.LookPath("minio"); err != nil {
		t.Skip("minio is not installed: `make test-cluster` installs it, and runs this test")
	}
	const user, password = "postern-test", "not-a-real-password"
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	listener.Close()
	server := exec.Command("minio", "server", "--quiet", "--address", address, t.TempDir())
	server.Env = []string{"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + user, "MINIO_ROOT_PASSWORD=" + password, "MINIO_BROWSER=off", "MINIO_UPDATE=off"}
	want.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	client := fixture.Must(minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(user, password, "")}))
	fixture.Eventually(t, "a bucket", func() bool { return client.MakeBucket(t.Context(), "fleet", minio.MakeBucketOptions{}) == nil })
	t.Setenv("AWS_ACCESS_KEY_ID", user)
	t.Setenv("AWS_SECRET_ACCESS_KEY", password+"\n")
	return "?endpoint=http://" + address
}

func TestAFolderIsABucket(t *testing.T) { checkBucket(t, inFolder(t)) }

func TestS3IsABucket(t *testing.T) {
	query := startMinIO(t)
	checkBucket(t, fixture.Must(store.Open("s3://fleet/some/prefix"+query)))
	_, err := store.Sealed{Bucket: fixture.Must(store.Open("s3://missing" + query))}.Join(t.Context())
	want.Equal(t, errors.Is(err, store.ErrUnfit), true)
}

func TestAnUploadToASilentStoreEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("uploads") {
			fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
			return
		}
		cancel()
		<-t.Context().Done()
	}))
	t.Cleanup(silent.Close)
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	bucket, began := fixture.Must(store.Open("s3://fleet?region=here&endpoint="+silent.URL)), time.Now()
	want.Error(t, bucket.Put(ctx, "large", bytes.NewReader(make([]byte, 5<<20))), "context canceled")
	want.Equal(t, time.Since(began) < 30*time.Second, true)
}

func checkBucket(t *testing.T, bucket store.Bucket) {
	ctx := t.Context()
	_, _, readErr := bucket.Read(ctx, "a/none")
	_, statErr := bucket.Stat(ctx, "a/none")
	want.Equal(t, errors.Is(readErr, fs.ErrNotExist) && errors.Is(statErr, fs.ErrNotExist), true)
	want.NoError(t, bucket.Delete(ctx, "a/none"))

	large := bytes.Repeat([]byte("0123456789abcdef"), 17<<16)
	for name, content := range map[string][]byte{"a/1": nil, "a/2": large, "a/b/3": []byte("three"), "ab": []byte("beside")} {
		want.NoError(t, bucket.Put(ctx, name, bytes.NewReader(content)))
		read, version, err := bucket.Read(ctx, name)
		want.NoError(t, err)
		want.Equal(t, bytes.Equal(read, content), true)
		want.Equal(t, fixture.Must(bucket.Stat(ctx, name)).Version, version)
	}
	for _, start := range [][]byte{[]byte("half"), large} {
		want.Error(t, bucket.Put(ctx, "a/cut", io.MultiReader(bytes.NewReader(start), iotest.ErrReader(errors.New("cut off")))), "cut off")
	}
	want.Equal(t, names(ctx, bucket, ""), "a/1 a/2 a/b/3")
	want.Equal(t, names(ctx, bucket, "a/1"), "a/2 a/b/3")
	want.Equal(t, fixture.Must(bucket.Folders(ctx, "a/")), []string{"a/b/"})
	want.NoError(t, bucket.Delete(ctx, "a/2"))
	want.Equal(t, names(ctx, bucket, ""), "a/1 a/b/3")
	for _, name := range []string{"../out", "/a", "a/.lock", "a//b"} {
		want.Error(t, bucket.Put(ctx, name, strings.NewReader("")), "cannot name an object")
	}

	version := ""
	for round := range 3 {
		var winners atomic.Int64
		var writers sync.WaitGroup
		for writer := range 12 {
			writers.Go(func() {
				_, err := bucket.Swap(ctx, "claim", fmt.Append(nil, round, writer), version)
				if err == nil {
					winners.Add(1)
				} else if !errors.Is(err, store.ErrChanged) {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		want.Equal(t, winners.Load(), 1)
		version = fixture.Must(bucket.Stat(ctx, "claim")).Version
	}
	_, err := store.Sealed{Bucket: bucket}.Join(ctx)
	want.NoError(t, err)
}

func names(ctx context.Context, bucket store.Bucket, after string) string {
	var all []string
	for _, object := range fixture.Must(bucket.List(ctx, "a/", after)) {
		all = append(all, object.Name)
	}
	return strings.Join(all, " ")
}

func TestAFolderThatIsGoneIsNoEmptyStore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mount")
	bucket := fixture.Must(store.Open("file://" + path))
	_, _, err := bucket.Read(t.Context(), "a")
	want.Error(t, err, "mount it")
	want.Equal(t, errors.Is(err, fs.ErrNotExist), false)
	want.NoError(t, os.Mkdir(path, 0o700))
	_, _, err = bucket.Read(t.Context(), "a")
	want.Equal(t, errors.Is(err, fs.ErrNotExist), true)
}

func TestABadAddressSaysWhatToWrite(t *testing.T) {
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"} {
		t.Setenv(name, "")
	}
	for address, hint := range map[string]string{
		"/srv/store": "file:///PATH", "file://relative/path": "file:///PATH", "gs://bucket": "s3://BUCKET", "s3://": "s3://BUCKET",
		"s3://id:hunter2@bucket": "AWS_SECRET_ACCESS_KEY", "s3://bucket?endpont=x": "endpoint and region", "s3://bucket?endpoint=host:9000": "https://HOST",
		"s3://bucket": "needs credentials",
	} {
		_, err := store.Open(address)
		want.Error(t, err, hint)
		want.Lacks(t, fmt.Sprint(err), "hunter2")
	}
}
