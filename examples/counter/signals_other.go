//go:build !unix

package main

import "os"

var stopSignal, continueSignal os.Signal
