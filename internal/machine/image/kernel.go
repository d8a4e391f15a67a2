package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// maxUnpacked bounds a kernel or module. Debian's kernel has about 50 MB.
const maxUnpacked = 512 << 20

// kernel is the content of a Debian kernel package.
type kernel struct {
	release string
	bzImage []byte
	modules map[string][]byte // by module name, perhaps compressed
	builtIn map[string]bool
}

func readKernelPackage(ctx context.Context, deb string) (*kernel, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	cmd.Stderr = &stderr
	files, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	k, err := readKernel(files)
	_, _ = io.Copy(io.Discard, files)
	if err := cmd.Wait(); err != nil {
		return nil, fmt.Errorf("unpack the kernel package: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return k, err
}

func readKernel(files io.Reader) (*kernel, error) {
	k := &kernel{modules: map[string][]byte{}, builtIn: map[string]bool{}}
	for in := tar.NewReader(files); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		content, err := io.ReadAll(io.LimitReader(in, maxUnpacked))
		if err != nil {
			return nil, err
		}
		switch name := path.Base(header.Name); {
		case strings.HasPrefix(name, "vmlinuz-"):
			k.release, k.bzImage = strings.TrimPrefix(name, "vmlinuz-"), content
		case name == "modules.builtin":
			for module := range strings.FieldsSeq(string(content)) {
				k.builtIn[moduleName(module)] = true
			}
		case strings.Contains(name, ".ko"):
			k.modules[moduleName(name)] = content
		}
	}
	if k.bzImage == nil {
		return nil, errors.New("the kernel package holds no vmlinuz")
	}
	return k, nil
}

// write puts vmlinux and the modules in dir, and returns the file names of those that a boot needs.
func (k *kernel) write(dir string) ([]string, error) {
	vmlinux, err := extractELF(k.bzImage)
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", k.release, err)
	}
	if err := os.WriteFile(filepath.Join(dir, kernelFile), vmlinux, 0o644); err != nil {
		return nil, err
	}
	if err := k.writeModuleDisk(filepath.Join(dir, moduleDiskFile)); err != nil {
		return nil, err
	}
	return k.writeModules(filepath.Join(dir, modulesDir))
}

// extractELF unpacks a bzImage's payload, which the x86 boot protocol locates.
// Firecracker boots only the ELF, and QEMU boots it faster.
func extractELF(bzImage []byte) ([]byte, error) {
	const setupSectors, magic, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	if len(bzImage) < payloadLength+4 || string(bzImage[magic:magic+4]) != "HdrS" {
		return nil, errors.New("not a bzImage")
	}
	start := (int(bzImage[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(bzImage[payloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(bzImage[payloadLength:]))
	if end > len(bzImage) || end-start < 8 {
		return nil, errors.New("the bzImage is cut short")
	}
	// The payload ends with its unpacked size. Only gzip counts that as its own.
	payload := bzImage[start:end]
	if !bytes.HasPrefix(payload, []byte(gzipMagic)) {
		payload = payload[:len(payload)-4]
	}
	return unpackELF(payload)
}

const gzipMagic = "\x1f\x8b"

func unpackELF(data []byte) ([]byte, error) {
	var content io.Reader = bytes.NewReader(data)
	var err error
	switch magic := string(data[:min(len(data), 4)]); {
	case magic == "\x02\x21\x4c\x18":
		content = lz4.NewReader(content)
	case magic == "\xfd7zX":
		content, err = xz.NewReader(content)
	case strings.HasPrefix(magic, gzipMagic):
		content, err = gzip.NewReader(content)
	case magic == "\x28\xb5\x2f\xfd":
		content, err = zstd.NewReader(content, zstd.WithDecoderConcurrency(1))
	}
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(content, maxUnpacked))
	}
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return nil, errors.New("not an ELF file, plain or compressed with LZ4, Zstandard, xz or gzip")
	}
	return data, nil
}
