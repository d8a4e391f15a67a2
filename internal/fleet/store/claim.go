package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io/fs"

	"postern/internal/fleet"
)

const (
	// ServerFolder has an object for each server that has joined the fleet, which it writes again while it is alive.
	ServerFolder = "servers/"
	// ClaimFolder has one Claim for each sandbox of the fleet, under its id.
	ClaimFolder  = "sandboxes/"
	claimVersion = 1
)

// A State says who may resume a sandbox.
type State string

const (
	// Running means that a server holds it, running or on its own disk.
	Running State = "running"
	// Stored means that it is in the store, and any server may take it.
	Stored State = "stored"
	// Deleted stays for a while, since some stores take a conditional write to an object that is gone.
	Deleted State = "deleted"
)

// A Claim says where a sandbox is. Only a conditional write changes it, so one server at a time holds the sandbox.
type Claim struct {
	Format int   `json:"format"`
	State  State `json:"state"`
	// Server holds it, or was the last to, and Instance tells that server's processes apart.
	Server   string `json:"server"`
	Instance string `json:"instance"`
	// Hold is new each time that a server takes the sandbox.
	Hold string `json:"hold,omitempty"`
	// Nonce makes each write differ from all earlier ones, since S3's versions are digests.
	Nonce string `json:"nonce"`
	// Sealed is the rest, for servers alone.
	Sealed []byte `json:"sealed,omitempty"`

	// Version is that of the object that was read.
	Version string `json:"-"`
}

// ReadClaim gives [fs.ErrNotExist] for a sandbox that the store does not know.
func ReadClaim(ctx context.Context, bucket Bucket, id string) (Claim, error) {
	if !fleet.IsID(id) {
		return Claim{}, fs.ErrNotExist
	}
	content, version, err := bucket.Read(ctx, ClaimFolder+id)
	if err != nil {
		return Claim{}, err
	}
	claim := Claim{Version: version}
	if err := json.Unmarshal(content, &claim); err != nil || claim.Format != claimVersion {
		return Claim{}, fmt.Errorf("%s%s in the store is damaged, or has format %d where this Postern reads %d", ClaimFolder, id, claim.Format, claimVersion)
	}
	return claim, nil
}

// SwapClaim writes claim if the one in the store has that version, or for "" if there is none.
func SwapClaim(ctx context.Context, bucket Bucket, id string, claim Claim, version string) (newVersion string, err error) {
	claim.Format = claimVersion
	claim.Nonce = rand.Text()
	content, err := json.Marshal(claim)
	if err != nil {
		return "", err
	}
	return bucket.Swap(ctx, ClaimFolder+id, content, version)
}
