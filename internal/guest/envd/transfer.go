//go:build linux

package envd

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

func (s *Server) download(w http.ResponseWriter, r *http.Request) {
	err := s.asUser(r, func(resolve func(string) string) error {
		file, err := os.OpenFile(resolve(r.URL.Query().Get("path")), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			return &e2b.Error{Code: e2b.InvalidArgument, Message: file.Name() + " is not a regular file"}
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		if _, err := io.Copy(w, file); err != nil {
			return http.ErrAbortHandler
		}
		return nil
	})
	if errors.Is(err, http.ErrAbortHandler) {
		panic(err) // Half a file must not look whole.
	} else if err != nil {
		e2b.Reply(w, "", err)
	}
}

type written struct {
	Name     string   `json:"name"`
	Type     string   `json:"type"`
	Path     string   `json:"path"`
	Metadata metadata `json:"metadata,omitempty"`
}

func (s *Server) upload(w http.ResponseWriter, r *http.Request) {
	all, err := s.storeAll(r)
	e2b.Reply(w, all, err)
}

func (s *Server) storeAll(r *http.Request) (all []written, err error) {
	labels, err := metadataOf(r.Header)
	if err != nil {
		return nil, err
	}
	user, err := s.user(r)
	if err != nil {
		return nil, err
	}
	err = user.Do(func() error {
		return eachUpload(r, func(name string, content io.Reader) error {
			if name == "" {
				return &e2b.Error{Code: e2b.InvalidArgument, Message: "the file has no path"}
			}
			path := user.Resolve(r.Header.Get(agentproto.DirHeader), name)
			all = append(all, written{filepath.Base(path), "file", path, labels})
			if err := user.store(path, content); err != nil {
				return err
			}
			return labels.replace(path)
		})
	})
	return all, err
}

func (u User) store(path string, content io.Reader) error {
	if err := u.makeFolders(filepath.Dir(path)); err != nil {
		return err
	}
	_, absent := os.Lstat(path)
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if absent != nil {
		// As on E2B, a new file gets its user's group in any folder, and a watcher sees that change.
		_ = file.Chown(u.UID, u.GID) // Some file systems have no owners.
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func eachUpload(r *http.Request, store func(name string, content io.Reader) error) (err error) {
	if r.Header.Get("Content-Encoding") == "gzip" {
		r.Body, err = gzip.NewReader(r.Body)
		if err != nil {
			return err
		}
	}
	named := r.URL.Query().Get("path")
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		return store(named, r.Body)
	}
	parts, err := r.MultipartReader()
	for err == nil {
		part, failure := parts.NextPart()
		if failure == io.EOF { // A wrapped one is a body that was cut short.
			return nil
		} else if failure != nil {
			return failure
		}
		// FileName would drop the folders.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		err = store(cmp.Or(named, parameters["filename"]), part)
	}
	return err
}
