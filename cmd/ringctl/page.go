package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// maxPageSize leaves room for a channel with the most backends allowed.
const maxPageSize = 64 << 20

// A pageChannel is what ringctl reads of a channel in a ringz page's JSON.
type pageChannel struct {
	ID            uint64
	Target        pageText
	Fingerprint   string
	Warnings      []pageText
	ResolverError pageText
	Refusal       pageText
	Config        json.RawMessage
	Backends      []pageBackend
}

type pageBackend struct {
	ID, Zone  pageText
	Addresses []pageText
	Weight    uint32
	Status    string
	Down      bool
}

// A pageText is text that the page writes with Go's escapes. They are undone,
// since a backend's name is hashed.
type pageText string

func (t *pageText) UnmarshalText(escaped []byte) error {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(string(escaped), `"`, `\"`) + `"`)
	if err != nil {
		return fmt.Errorf("%.80q is not escaped as the page would", escaped)
	}
	*t = pageText(text)
	return nil
}

func isPageURL(target string) bool {
	scheme := schemeOf(target)
	return scheme == "http" || scheme == "https"
}

// readPage returns the one channel that the page at address shows, and the
// method that address names, if any. Its errors do not repeat the address, which
// may hold a password.
func readPage(address string, timeout time.Duration) (channel pageChannel, method string, err error) {
	u, err := url.Parse(address)
	if err != nil {
		return pageChannel{}, "", whyNoURL(address)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return pageChannel{}, "", fmt.Errorf("the URL's query: %w", err)
	}
	if method = strings.TrimSpace(query.Get("method")); method != "" {
		method = "/" + strings.TrimPrefix(method, "/")
	}
	query.Set("format", "json")
	u.RawQuery = query.Encode()

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	body, err := download(ctx, u.String())
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no whole answer within %v; --timeout allows longer", timeout)
	}
	if err == nil {
		channel, err = decodePage(body)
	}
	return channel, method, err
}

func download(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := (&http.Client{CheckRedirect: stayOnServer}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		start, _ := io.ReadAll(io.LimitReader(response.Body, maxQuoted)) // The status is reported even if this read fails.
		line, _, _ := strings.Cut(string(start), "\n")
		return nil, fmt.Errorf("the server answered %d %s: %q",
			response.StatusCode, http.StatusText(response.StatusCode), strings.TrimSpace(line))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPageSize+1))
	if len(body) > maxPageSize {
		return nil, fmt.Errorf("the reply is over the limit of %d MiB; ?channel=ID asks for one channel", maxPageSize>>20)
	}
	return body, err
}

// stayOnServer follows a redirect such as that to a path with a final slash, but
// not one to a login page or anywhere else that the user did not name.
func stayOnServer(next *http.Request, earlier []*http.Request) error {
	const mostRedirects = 5
	if first := earlier[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		return fmt.Errorf("the server redirects to %s://%s; give that URL if it is the page", next.URL.Scheme, clip(next.URL.Host))
	}
	if len(earlier) > mostRedirects {
		return errors.New("the server keeps redirecting")
	}
	return nil
}

func decodePage(body []byte) (pageChannel, error) {
	var page struct{ Channels []pageChannel }
	err := json.Unmarshal(body, &page)
	switch {
	case err != nil:
		return pageChannel{}, fmt.Errorf("the reply is not a ringz page's JSON, so check the path: %s", clip(err.Error()))
	case page.Channels == nil:
		return pageChannel{}, errors.New(`the reply is not a ringz page's JSON, so check the path: it has no "channels"`)
	case len(page.Channels) == 0:
		return pageChannel{}, errors.New("the page has no channel; one that is idle or has made no call yet is not shown")
	case len(page.Channels) > 1:
		return pageChannel{}, severalChannelsError(page.Channels)
	}
	return page.Channels[0], nil
}

// A severalChannelsError asks the user to choose one.
type severalChannelsError []pageChannel

func (e severalChannelsError) Error() string {
	return fmt.Sprintf("the page has %d channels; choose one with ?channel=ID in the URL", len(e))
}

func (e severalChannelsError) printChoices(w io.Writer) {
	rows := [][]string{{"ID", "BACKENDS", "FINGERPRINT", "TARGET"}}
	shown := rowsShown(len(e), false)
	for _, c := range e[:shown] {
		id, backends := strconv.FormatUint(c.ID, 10), strconv.Itoa(len(c.Backends))
		rows = append(rows, []string{id, backends, displayOrDash(clip(c.Fingerprint)), display(clip(c.Target))})
	}
	printTable(w, rows...)
	if shown < len(e) {
		fmt.Fprintf(w, "%d more are not shown; the page lists them.\n", len(e)-shown)
	}
}
