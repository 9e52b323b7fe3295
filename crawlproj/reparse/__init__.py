"""`scrapy reparse`: a spider's callbacks, run over its stored pages."""
