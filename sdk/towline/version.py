"""The one version number of the package, the images and the chart."""

VERSION = "0.1.0"
