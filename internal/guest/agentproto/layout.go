package agentproto

const (
	// ModuleDiskLabel tells the disk of kernel modules from the image's, since VMMs number disks differently.
	ModuleDiskLabel = "postern-modules"
	// LabelOffset is where an ext4 disk has its label.
	LabelOffset = 1024 + 0x78

	// MachineDir holds the programs and disks that a boot brings. A saved image has neither it nor any link into it.
	MachineDir = "/run/postern/machine"
	// Program is postern-guest there, which acts as the tool that it is called by.
	Program = MachineDir + "/postern-guest"
)
