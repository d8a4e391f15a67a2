package gateway

// Alert records an alert about the decision id and its host, which may be
// empty, and calls Config.OnAlert.
func (g *Gateway) Alert(detector, id, host, message string) {
	g.detector.Alert(detector, id, host, message)
}

// Cut refuses all traffic from now on and closes what is open. The guest can
// still give up. It waits for no decision, so Config.OnAlert may call it.
func (g *Gateway) Cut() { g.judge.Cut() }

// Dropped records a packet that the network refused.
func (g *Gateway) Dropped(protocol, destination string) {
	if !g.begin() {
		return
	}
	defer g.work.Done()
	g.recorder.Dropped(protocol, destination)
}
