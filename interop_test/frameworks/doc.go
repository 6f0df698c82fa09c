// Package frameworks tests the recipes in docs/frameworks.md with go-zero and Kratos
// themselves. It is a module of its own, since they are large and no user should get them.
package frameworks
