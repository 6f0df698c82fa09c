package liveness

import "encoding/binary"

// These are from RFC 9113.
const (
	clientPrefaceLength = 24
	headerLength        = 9

	typeHeaders      = 0x1
	typeReset        = 0x3
	typeSettings     = 0x4
	typePushPromise  = 0x5
	typeGoAway       = 0x7
	typeContinuation = 0x9

	flagEndStream  = 0x1
	flagEndHeaders = 0x4

	settingLength               = 6
	settingMaxConcurrentStreams = 0x3

	codeEnhanceYourCalm = 0xb
)

var emptySettings = [headerLength]byte{3: typeSettings}

// tooManyPings is the debug data with which gRPC servers object to keepalive, and not to us.
const tooManyPings = "too_many_pings"

// A frameScanner follows the frames in one direction of a connection, however their
// bytes are split up.
type frameScanner struct {
	header       [headerLength]byte // of the latest frame
	headerFilled int                // zero once the header is whole
	remaining    int                // of the payload, or of the client's preface
	sawFrame     bool
	// kept holds the start of the payload of a SETTINGS or a GOAWAY.
	kept       [8 * settingLength]byte
	keptLength int
}

// scanFrame takes bytes from p up to the end of the present frame, and returns how
// many. It takes at least one, if there is one.
func (s *frameScanner) scanFrame(p []byte) int {
	taken := 0
	if s.remaining == 0 {
		taken = copy(s.header[s.headerFilled:], p)
		s.headerFilled += taken
		if s.headerFilled < headerLength {
			return taken
		}
		s.headerFilled, s.keptLength, s.sawFrame = 0, 0, true
		s.remaining = int(s.header[0])<<16 | int(s.header[1])<<8 | int(s.header[2])
	}
	payload := p[taken:min(len(p), taken+s.remaining)]
	if s.frameType() == typeSettings || s.frameType() == typeGoAway {
		s.keptLength += copy(s.kept[s.keptLength:], payload)
	}
	s.remaining -= len(payload)
	return taken + len(payload)
}

func (s *frameScanner) frameType() byte { return s.header[3] }

func (s *frameScanner) endedAFrame() bool {
	return s.sawFrame && s.headerFilled == 0 && s.remaining == 0
}

// allowsNewFrame reports whether a frame of ours may come next. None may come before
// the first, or between the frames that carry one block of headers.
func (s *frameScanner) allowsNewFrame() bool {
	if !s.endedAFrame() {
		return false
	}
	switch s.frameType() {
	case typeHeaders, typePushPromise, typeContinuation:
		return s.header[4]&flagEndHeaders != 0
	default:
		return true
	}
}

// The rest describe a frame that has just ended.

func (s *frameScanner) streamID() uint32 { return binary.BigEndian.Uint32(s.header[5:]) &^ (1 << 31) }

func (s *frameScanner) isTrailers() bool {
	return s.frameType() == typeHeaders && s.header[4]&flagEndStream != 0
}

// isObjection reports whether the frame is a GOAWAY that may blame our frames. Its
// payload is a stream ID, a code and debug data.
func (s *frameScanner) isObjection() bool {
	return s.frameType() == typeGoAway && s.keptLength >= 8 &&
		binary.BigEndian.Uint32(s.kept[4:]) == codeEnhanceYourCalm &&
		string(s.kept[8:s.keptLength]) != tooManyPings
}

// streamLimit returns the limit on concurrent streams, if the frame sets one.
func (s *frameScanner) streamLimit() (limit uint32, found bool) {
	if s.frameType() != typeSettings {
		return 0, false
	}
	for rest := s.kept[:s.keptLength]; len(rest) >= settingLength; rest = rest[settingLength:] {
		if binary.BigEndian.Uint16(rest) == settingMaxConcurrentStreams {
			limit, found = binary.BigEndian.Uint32(rest[2:]), true
		}
	}
	return limit, found
}
